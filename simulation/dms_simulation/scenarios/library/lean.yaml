description: Leaning while watching the road, and then leaning to look at the console.
timeline:
  - {action: drive, duration_s: 6}
  - {action: lean, duration_s: 4}
  - {action: drive, duration_s: 3}
  - {action: lean, target: console, duration_s: 4.5, events: [long_distraction]}
  - {action: drive, duration_s: 2.5}
