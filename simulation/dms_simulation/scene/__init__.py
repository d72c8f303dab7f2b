"""What is rendered: people, their clothes and objects, the cab, the lights and the cameras."""
