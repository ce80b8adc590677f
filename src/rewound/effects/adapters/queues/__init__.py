"""Task queues. Sending a task is one call, whatever it takes to put it on the broker."""
