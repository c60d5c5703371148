"""OpenVINO's IR: a graph in XML, with its weights beside it."""
