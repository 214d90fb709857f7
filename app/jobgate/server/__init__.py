"""Puts the native API and SQS's into one application, and runs it on uvicorn. Internal."""
