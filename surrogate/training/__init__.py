"""Training: samples from the domain, the one trainer, and the search for the cheapest surrogate."""
