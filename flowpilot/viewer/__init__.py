"""The page that shows what the model sees."""
