"""Read the tables that users bring, in any usual format, and write tables for them."""
