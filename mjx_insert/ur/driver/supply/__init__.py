"""Where each bottle comes from: handed to the gripper at home, or taken from a tray or a nest."""
