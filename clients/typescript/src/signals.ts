// SIGTERM and SIGINT. The first asks for a stop, and a later one ends the process at once.
const SIGNALS = ["SIGTERM", "SIGINT"];
/** npm passes on the signal that its whole process group got, so one signal may come twice. */
const SAME_SIGNAL_SECONDS = 1;

/** Returns the function that ends the listening. */
export function stopOnSignals(stop: () => void): () => void {
  let signalled = false;
  const stopListening = () => {
    for (const signal of SIGNALS) process.off(signal, onSignal);
  };
  const onSignal = () => {
    // With the listeners gone, the next signal has its usual effect.
    if (!signalled) setTimeout(stopListening, SAME_SIGNAL_SECONDS * 1000).unref();
    signalled = true;
    stop();
  };
  for (const signal of SIGNALS) process.on(signal, onSignal);
  return () => {
    if (!signalled) stopListening();
  };
}
