"""Parts that every version of the rules uses. They never change their answers."""
