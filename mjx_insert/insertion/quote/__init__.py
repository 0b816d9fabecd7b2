"""What a cell will deliver, before any training: its margins, its rate and its best layout."""
