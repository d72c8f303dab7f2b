description: A long eyes-only glance at the lap.
timeline:
  - {action: drive, duration_s: 6}
  - {action: glance, target: lap, style: eyes, duration_s: 4.5, events: [long_distraction]}
  - {action: drive, duration_s: 2.5}
