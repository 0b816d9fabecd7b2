"""What the long experiments share: jobs that resume, and tables that go into the docs."""
