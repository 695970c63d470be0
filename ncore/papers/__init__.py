"""The two papers' networks, data and claims, and the book's way of showing results."""
