"""Model families: how each is fitted and exported."""
