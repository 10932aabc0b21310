"""A struct for each type of event, by subject. The page on the format specifies them."""
