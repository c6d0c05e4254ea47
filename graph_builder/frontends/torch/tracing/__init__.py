"""The direct capture: torch code runs on proxies, and each call is converted as it is made."""
