"""How the next move is made, and what holds it back."""
