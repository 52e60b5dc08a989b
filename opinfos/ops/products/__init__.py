"""Matrix products, contractions and distances."""
