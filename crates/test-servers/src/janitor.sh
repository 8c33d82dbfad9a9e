#!/bin/sh
# Outlives a test process to clean up after it. Usage: janitor.sh FOLDER SIGNAL
# Each line of input lists the server's processes. When input ends, the last list is ended and the folder removed.
# With `kill PID` as its arguments, it kills that process and all of its descendants instead.

# Each is frozen first, so that it can neither start children nor react to their death.
freeze() {
  kill -s STOP "$1" 2>/dev/null || return 0
  echo "$1"
  for child in $(pgrep -P "$1"); do freeze "$child"; done
}

kill_tree() {
  for member in $(freeze "$1"); do kill -s KILL "$member" 2>/dev/null; done
  return 0
}

if [ "$1" = kill ]; then
  kill_tree "$2"
  exit
fi

running=
while read -r line; do running=$line; done
for pid in $running; do
  if [ "$2" != KILL ] && kill -s "$2" "$pid"; then
    tenths=50
    while [ $((tenths -= 1)) -gt 0 ] && kill -0 "$pid"; do sleep 0.1; done
  fi
  kill_tree "$pid"
done
rm -rf "$1" || { sleep 1 && rm -rf "$1"; }
