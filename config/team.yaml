# yaml-language-server: $schema=schema.json
# One organisation and its identity provider, behind a proxy that provides TLS.
listen: 0.0.0.0:8080
public_url: https://mcp.example.com
trusted_proxies: [10.0.0.0/8]

auth:
  # People, in hosts and in the console. The redirect URI is https://mcp.example.com/oauth/callback.
  login:
    issuer: https://login.example.com
    client_id: portico
    client_secret: ${PORTICO_CLIENT_SECRET}
  # Services that call with the provider's own tokens.
  issuers:
    - issuer: https://login.example.com
  api_keys:
    - { name: ci, tenant: automation, sha256: "${CI_KEY_SHA256}" }

servers:
  files:
    command: npx
    args: [-y, "@modelcontextprotocol/server-filesystem", /srv/shared]
  docs:
    url: https://docs.example.com/mcp
    headers: { Authorization: "Bearer ${DOCS_TOKEN}" }
    overrides:
      query: { name: search, description: Search the company handbook. }

tenants:
  staff:
    match: { groups: staff }
    servers:
      docs: all
      files: { tools: ["*"], read_only: true }
    roles:
      - match: { groups: editors }
        servers:
          files: { tools: [write_file, edit_file], confirm: true }
    rate_limits:
      - { per: user, rate: 120/min }
  automation:
    servers:
      docs: { tools: [query], when: "size(args.text) <= 200" }
    rate_limits:
      - { per: tenant, rate: 10000/day }

endpoints:
  handbook:
    servers: { docs: all }

admins:
  match: { groups: platform }
