"""What traced code reads from outside and stores there, with the guards that keep it true."""
