description: Bending out of the camera's view, towards the passenger's footwell.
timeline:
  - {action: drive, duration_s: 6}
  - {action: bend, duration_s: 4.8, events: [long_distraction]}
  - {action: drive, duration_s: 3}
