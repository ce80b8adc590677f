PYTHON ?= python3
VENV ?= .venv
RUN ?= .run
BIN := $(VENV)/bin

.PHONY: tutorial replay clean

tutorial: $(VENV)/.shop
	$(BIN)/python tutorial.py $(RUN)

# Replays shop.py as it is now against the tutorial's recordings.
replay: $(VENV)/.shop | $(RUN)/payments-url
	PAYMENTS_URL=$$(cat $(RUN)/payments-url) $(BIN)/python -m rewound replay $(RUN)/recordings --app shop:app $(REPLAY_OPTIONS)

clean:
	rm -rf .run .venv __pycache__

$(RUN)/payments-url: | $(VENV)/.shop
	$(BIN)/python tutorial.py $(RUN)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.shop: requirements.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable ../.. --requirement requirements.txt
	touch $@
