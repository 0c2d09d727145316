FROM --platform=$BUILDPLATFORM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETOS TARGETARCH VERSION=dev
RUN CGO_ENABLED=0 GOOS=$TARGETOS GOARCH=$TARGETARCH go build -trimpath \
        -ldflags "-s -w -X main.version=$VERSION" -o /out/blindspot ./cmd/blindspot \
    && mkdir -p /out/state/blindspot /out/tmp \
    && echo 'blindspot:x:65532:65532::/var/lib/blindspot:/sbin/nologin' > /out/passwd

FROM scratch
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /usr/share/zoneinfo /usr/share/zoneinfo
COPY --from=build /out/passwd /etc/passwd
COPY --from=build /out/blindspot /usr/local/bin/blindspot
COPY --from=build --chown=65532:65532 /out/state/blindspot /var/lib/blindspot
COPY --from=build --chown=65532:65532 /out/tmp /tmp

# These make the defaults /var/lib/blindspot and /etc/blindspot/blindspot.yaml.
ENV XDG_STATE_HOME=/var/lib PATH=/usr/local/bin
WORKDIR /etc/blindspot

USER 65532:65532
VOLUME /var/lib/blindspot
ENTRYPOINT ["blindspot"]
CMD ["run"]
