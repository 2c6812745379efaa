"""What cameras write: RAW files, their tags, and the way from a sensor's colours to a picture."""
