# Your own Linux machines, which the head and this one can reach over SSH. Fill in the addresses and
# the login, and run `ray up cluster-ssh.yaml` from this folder. Ray finds each machine's GPUs.
cluster_name: tgsweep-ssh

provider:
  type: local
  head_ip: 192.0.2.1
  worker_ips: [192.0.2.2, 192.0.2.3]

auth:
  ssh_user: me
  ssh_private_key: ~/.ssh/id_ed25519  # copied to the head, which starts the workers

# Not the whole folder, since Ray would read all of .venv and sweeps to see if they have changed.
file_mounts:
  ~/tgsweep/tgsweep: tgsweep
  ~/tgsweep/configs: configs
  ~/tgsweep/pyproject.toml: pyproject.toml
  ~/tgsweep/uv.lock: uv.lock
  ~/tgsweep/README.md: README.md
rsync_exclude: ["**/__pycache__"]

# These edit no shell's start-up file.
setup_commands:
  - >-
    command -v uv || test -x ~/.local/bin/uv
    || curl -LsSf https://astral.sh/uv/install.sh | UV_NO_MODIFY_PATH=1 sh
  # One Python on all nodes, which Ray requires.
  - cd ~/tgsweep && PATH=~/.local/bin:$PATH uv sync --locked --no-dev --extra cluster --python 3.14.8
  # For `ray attach`, and for `ray down`, which runs a bare `ray stop`. Nothing is overwritten.
  - mkdir -p ~/.local/bin; ln -s ~/tgsweep/.venv/bin/{ray,tgsweep} ~/.local/bin 2>/dev/null || true

# Token authentication is on, as by default. Under the newer autoscaler no worker would join.
head_start_ray_commands:
  - ~/tgsweep/.venv/bin/ray stop
  - >-
    export RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=off RAY_enable_autoscaler_v2=0;
    export RAY_health_check_period_ms=1000 RAY_health_check_timeout_ms=5000 RAY_health_check_failure_threshold=3;
    source ~/tgsweep/.venv/bin/activate;
    ray start --head --port=6379 --dashboard-host=127.0.0.1 --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ~/tgsweep/.venv/bin/ray stop
  - source ~/tgsweep/.venv/bin/activate; ray start --address=$RAY_HEAD_IP:6379
