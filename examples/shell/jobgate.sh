# One POST, with the body on standard input. It rides out a gateway's restart.
post() {
  curl --silent --show-error --fail --retry 30 --retry-delay 1 --retry-connrefused --data-binary @- \
    ${JOBGATE_KEY:+--oauth2-bearer "$JOBGATE_KEY"} "${JOBGATE_URL:-http://127.0.0.1:7470}$1"
}
