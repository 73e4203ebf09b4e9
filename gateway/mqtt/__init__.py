"""The one adapter over paho, and the topics and messages that cross it."""
