"""What runs inside the confined child: answers a body's calls, and compares the run with its recording."""
