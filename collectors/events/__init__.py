"""Counting stalls and memory events for each launch. docs/events.md says what each device offers."""
