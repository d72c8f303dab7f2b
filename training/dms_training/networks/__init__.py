"""The bundle's networks and the teacher. Attributes that hold weights are checkpoint keys, so do not rename them."""
