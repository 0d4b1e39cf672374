"""Task definitions, eligibility, outcome labels, follow-up and data splits."""
