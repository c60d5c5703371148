"""What the formats share that torch's compiler makes."""
