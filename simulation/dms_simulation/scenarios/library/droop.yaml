description: The eyelids sink slowly, with closures that are each shorter than a microsleep.
timeline:
  - {action: drive, duration_s: 6}
  - {action: droop, duration_s: 50, events: [drowsy]}
  - {action: drive, duration_s: 2}
