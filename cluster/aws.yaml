# ray up cluster/aws.yaml. Fill in REGISTRY, AMI_ID and INSTANCE_PROFILE first.
# AMI_ID needs Docker and an NVIDIA driver, as AWS's Deep Learning Base GPU images have.
# INSTANCE_PROFILE must read and write your bucket; the head's own role gets S3 from Ray.
cluster_name: dlvpm
auth_mode: token
max_workers: 8
idle_timeout_minutes: 5

docker:
  image: REGISTRY/dlvpm-dist
  container_name: ray
  run_options: ["--ulimit nofile=65536:65536"]

provider:
  type: aws
  region: us-east-1
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

available_node_types:
  # The job's driver runs here, so this node is not a spot instance.
  head:
    resources: {}
    node_config:
      InstanceType: m6i.2xlarge
      ImageId: AMI_ID
      BlockDeviceMappings: &disk
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 200, Encrypted: true}
  gpu_spot:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 8, GPU: 1}
    node_config:
      InstanceType: g5.2xlarge
      ImageId: AMI_ID
      BlockDeviceMappings: *disk
      IamInstanceProfile: {Name: INSTANCE_PROFILE}
      InstanceMarketOptions: {MarketType: spot}

head_node_type: head

# Everything is in the image.
setup_commands: []
head_setup_commands: []

# The dashboard stays on the head's loopback. `ray dashboard` reaches it through SSH.
head_start_ray_commands:
  - ray stop
  - >-
    ray start --head --port=6379 --dashboard-host=127.0.0.1 --disable-usage-stats
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379 --disable-usage-stats
