release: dispatcher migrate
web: DISPATCHER_HOST=${DISPATCHER_HOST:-0.0.0.0} exec dispatcher web
worker: dispatcher worker
