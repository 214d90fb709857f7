"""Lets Amazon SQS's clients use Jobgate, by turning their calls into those of the service. Internal."""
