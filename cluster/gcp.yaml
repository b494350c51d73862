# ray up cluster/gcp.yaml. Fill in REGISTRY, PROJECT_ID and BOOT_IMAGE first.
# BOOT_IMAGE needs Docker and an NVIDIA driver, as Google's Deep Learning VM images have.
cluster_name: dlvpm
auth_mode: token
max_workers: 8
idle_timeout_minutes: 5

docker:
  image: REGISTRY/dlvpm-dist
  container_name: ray
  run_options: ["--ulimit nofile=65536:65536"]

provider:
  type: gcp
  region: us-central1
  availability_zone: us-central1-a
  project_id: PROJECT_ID

auth:
  ssh_user: ubuntu

available_node_types:
  # The job's driver runs here, so this node is not a spot instance.
  head:
    resources: {CPU: 8}
    node_config:
      machineType: n2-standard-8
      disks: &disk
        - boot: true
          autoDelete: true
          type: PERSISTENT
          initializeParams: {diskSizeGb: 200, sourceImage: BOOT_IMAGE}
  gpu_spot:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 8, GPU: 1}
    node_config:
      machineType: g2-standard-8
      disks: *disk
      scheduling:
        - preemptible: true
          onHostMaintenance: TERMINATE
      # Ray makes this account for the head. The workers need it to reach your bucket.
      serviceAccounts:
        - email: ray-autoscaler-sa-v1@PROJECT_ID.iam.gserviceaccount.com
          scopes: [https://www.googleapis.com/auth/cloud-platform]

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
