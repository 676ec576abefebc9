# Copy to .gitlab-ci.yml, and add a nightly schedule. It needs a shell runner, tagged gpu, on the machine with the cards.
variables:
  GPUMATRIX_SOURCE: . # outside this repository, its git URL as pip takes it
  ACCEPT:
    value: "false"
    description: true makes this run the baseline, if no cell fails

workflow:
  rules:
    - if: $CI_PIPELINE_SOURCE == "schedule" || $CI_PIPELINE_SOURCE == "web"

gate:
  stage: test
  tags: [gpu]
  resource_group: gpu # two runs on one card would slow each other
  cache: # saved only when the job passes
    key: gpumatrix-baseline
    paths: [baseline]
  script:
    - python3 -m venv .gpumatrix
    - .gpumatrix/bin/python -m pip install --quiet "$GPUMATRIX_SOURCE"
    - if [ "$ACCEPT" = true ]; then rm -rf baseline; fi
    - if [ -d baseline/results ]; then set -- --against baseline; else set --; fi
    - .gpumatrix/bin/gpumatrix run --locked --junit junit.xml --summary summary.md "$@"
    - if [ "$ACCEPT" = true ]; then mkdir -p baseline && cp -r reports/results baseline/; fi
    - if [ ! -d baseline/results ]; then echo "There is no baseline, so nothing was compared. Run once with ACCEPT."; exit 3; fi
  artifacts:
    when: always
    paths: [reports, summary.md]
    reports:
      junit: junit.xml

pages:
  stage: deploy
  tags: [gpu]
  when: always
  script:
    - cp -r reports public
  artifacts:
    paths: [public]
