"""The one policy that turns every reader's rows into journeys."""
