"""Work on a journal as a whole, such as erasing a customer or encrypting what is stored."""
