"""The accuracy, speed and faithfulness of explanations, and their effect on other requests."""
