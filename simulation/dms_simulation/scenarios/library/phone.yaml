description: Repeated short glances at a phone in the lap.
timeline:
  - {action: drive, duration_s: 6}
  - {action: glance, target: lap, style: eyes, duration_s: 2, repeat: 7, gap_s: 0.9, events: [short_distraction]}
  - {action: drive, duration_s: 3.5}
