"""The true flow, by adaptive integration."""
