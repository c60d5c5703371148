"""Code shared by the formats that torch's compiler, inductor, makes."""
