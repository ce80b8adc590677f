return verdict(true, MAX, now, 0)
