#!/usr/bin/env bash
# Builds Telegraf, an OpenTelemetry Collector and Prometheus into a folder, each with only the plugins that are tried.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
mkdir -p "$1" && cd "$1"
export CGO_ENABLED=0 GOFLAGS=-buildvcs=false GOWORK=off

# `go install` refuses a module that replaces one of its dependencies, so build in the module's own folder.
build() {
    [ -e "$1" ] && return
    go mod download "$2"
    go build -C "$(go env GOMODCACHE)/$2" -tags "$3" -ldflags "-s -w" -o "$PWD/$1" "./cmd/$1"
}

[ -e otelcol ] || go run go.opentelemetry.io/collector/cmd/builder@v0.165.0 --config "$here/collector-build.yaml"
[ -e otelcol ] || cp collector/otelcol .
build telegraf github.com/influxdata/telegraf@v1.41.0 "custom,$(echo inputs.{cpu,mem,system} outputs.{kafka,http} \
    serializers.{influx,json,msgpack,prometheusremotewrite} | tr ' ' ,)"
build prometheus github.com/prometheus/prometheus@v0.317.0 remove_all_sd
