# From the repository's root: docker build --file deploy/Dockerfile --tag outbox-relay .
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo install --locked --path outbox-relay --root /out

FROM debian:bookworm-slim
# The system's roots, for TLS to the broker and the database.
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /out/bin/outbox-relay /usr/local/bin/
USER 65534:65534
ENV SUREHOP_LISTEN=0.0.0.0:9464 SUREHOP_LOG_FORMAT=json
EXPOSE 9464
ENTRYPOINT ["outbox-relay"]
CMD ["run"]
