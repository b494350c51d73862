"""The stages of a view that is made from slides. Only a job with one imports them."""
