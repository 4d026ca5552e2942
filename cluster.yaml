# A CPU head with spot GPU workers on AWS, which start when a sweep needs them and stop when idle.
# Run `ray up cluster.yaml` from this folder. docs/clusters.md has the whole path.
cluster_name: tgsweep
max_workers: 8
upscaling_speed: 8
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: false  # a stopped node's disk would go on costing money

auth:
  ssh_user: ubuntu

# The image is the region's latest with Ubuntu 24.04 and NVIDIA's driver. The locked wheels need glibc
# 2.28 and driver 580, and Ray's default image has neither.
available_node_types:
  head:
    resources: {CPU: 0}  # it holds the driver and the datasets, and trains nothing
    node_config:
      InstanceType: m6i.2xlarge
      ImageId: &image resolve:ssm:/aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-24.04/latest/ami-id
      BlockDeviceMappings: &disk
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 256, VolumeType: gp3}}
  gpu:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 4, GPU: 1}
    node_config:
      InstanceType: g6.xlarge
      ImageId: *image
      InstanceMarketOptions: {MarketType: spot}
      BlockDeviceMappings: *disk
head_node_type: head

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
head_setup_commands:
  # The head's role may not read SSM, so it starts workers from the id of its own image. `ray up` can
  # skip either its setup or its start commands, so this is among both.
  - &use_image_of_head ~/tgsweep/.venv/bin/python -m tgsweep.sweep.launchers.aws ~/ray_bootstrap_config.yaml

# Token authentication is on, as by default. The health checks notice a lost node in about 20 s. The
# newer autoscaler would not pass on EC2's reason for refusing a node.
head_start_ray_commands:
  - *use_image_of_head
  - ~/tgsweep/.venv/bin/ray stop
  - >-
    ulimit -n 65536;
    export RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=off RAY_enable_autoscaler_v2=0;
    export RAY_health_check_period_ms=1000 RAY_health_check_timeout_ms=5000 RAY_health_check_failure_threshold=3;
    source ~/tgsweep/.venv/bin/activate;
    ray start --head --port=6379 --dashboard-host=127.0.0.1 --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ~/tgsweep/.venv/bin/ray stop
  - ulimit -n 65536; source ~/tgsweep/.venv/bin/activate; ray start --address=$RAY_HEAD_IP:6379
