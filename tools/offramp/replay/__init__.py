"""DATA as the messages that devices would publish."""
