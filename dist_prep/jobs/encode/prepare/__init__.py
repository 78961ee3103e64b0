"""All that is settled before a job encodes: its inputs, its recipe and its plan."""
