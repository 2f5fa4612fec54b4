global:
  scrape_interval: 15s
  evaluation_interval: 15s
rule_files: [rules.yml]
scrape_configs:
  - job_name: churnwatch
    authorization:
      credentials_file: /run/secrets/token
    dns_sd_configs:
      - {names: [worker], type: A, port: 6066}
