"""One module for each question that can be asked of traffic: plan, score, tune, verify, replay and convert."""
