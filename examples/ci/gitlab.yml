# As .gitlab-ci.yml, in a project whose requirements.txt has torch and opgrid.
default:
  image: python:3.12
  before_script:
    - pip install -r requirements.txt

shard:
  parallel: 4
  script:
    - run_tests --shard-auto
  artifacts:
    when: always
    paths: [test-reports/]

merge:
  needs: [shard]
  when: always
  script:
    - opgrid merge test-reports -o merged
  artifacts:
    when: always
    paths: [merged/]
    reports:
      junit: merged/python-pytest/*/*.xml
